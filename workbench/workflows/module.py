"""`wb.map_crystals`."""

from workbench import io, pixellated
from workbench.workflows.sources import taking_sources

map_crystals = taking_sources(pixellated.map_crystals, io.read_flood_or_events)
