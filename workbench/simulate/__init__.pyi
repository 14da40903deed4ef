from .camera import Camera as Camera
from .camera_runs import flood as flood
from .camera_runs import scan as scan
from .camera_runs import slanted as slanted
from .camera_runs import true_model as true_model
from .module import Module as Module
from .module import module_events as module_events
from .module import module_flood as module_flood
