from .netcdf import load as load
from .netcdf import save as save
