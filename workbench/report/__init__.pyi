from .document import render_report as render_report
from .document import write_report as write_report
