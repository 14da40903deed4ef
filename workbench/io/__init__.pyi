from .exports import export as export
from .netcdf import load as load
from .netcdf import save as save
from .sources import read_events as read_events
