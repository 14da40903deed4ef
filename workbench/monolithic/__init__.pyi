from .depth import depth_from_rank as depth_from_rank
from .depth import depth_prior as depth_prior
from .depth import depth_quantile as depth_quantile
from .depth import principal_coordinate as principal_coordinate
from .materials import MATERIALS as MATERIALS
from .materials import attenuation_of as attenuation_of
from .materials import cross_sections as cross_sections
