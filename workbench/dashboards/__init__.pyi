from .camera import CameraPage as CameraPage
from .crystals import CrystalsPage as CrystalsPage
from .doi import DoiPage as DoiPage
from .folder import DataFolder as DataFolder
from .home import HomePage as HomePage
from .scanner import ScannerPage as ScannerPage
from .server import serve as serve
