from .located import in_photopeak as in_photopeak
from .slanted import slanted_beam_resolution as slanted_beam_resolution
