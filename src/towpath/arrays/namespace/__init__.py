"""The array functions that `towpath` exports. They are imported at the first use of one."""

from .constants import *  # noqa: F403
from .contraction import *  # noqa: F403
from .creation import *  # noqa: F403
from .differences import *  # noqa: F403
from .dtypes import *  # noqa: F403
from .elementwise import *  # noqa: F403
from .everyday import *  # noqa: F403
from .inspection import *  # noqa: F403
from .joining import *  # noqa: F403
from .manipulation import *  # noqa: F403
from .products import *  # noqa: F403
from .ranges import *  # noqa: F403
from .reductions import *  # noqa: F403
from .repetition import *  # noqa: F403
from .selection import *  # noqa: F403
from .sets import *  # noqa: F403
from .sorting import *  # noqa: F403
