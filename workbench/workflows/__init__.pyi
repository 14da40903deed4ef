from .camera import calibrate as calibrate
from .location import locate as locate
from .module import map_crystals as map_crystals
