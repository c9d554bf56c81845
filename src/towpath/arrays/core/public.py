"""The public namespace, for functions that are composed of its others. Many of its names exist only at run time."""

import sys
from typing import Any

xp: Any = sys.modules["towpath"]
