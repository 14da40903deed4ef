from .modules import calibrate_modules as calibrate_modules
from .modules import map_modules as map_modules
from .stacks import replace_module as replace_module
from .stacks import select_module as select_module
from .summary import summarise_modules as summarise_modules
