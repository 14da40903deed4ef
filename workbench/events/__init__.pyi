from .signals import centroid as centroid
from .signals import corrected_signals as corrected_signals
