"""`wb.calibrate`."""

from workbench import io, monolithic
from workbench.workflows.sources import taking_sources

calibrate = taking_sources(monolithic.calibrate, io.read_events)
