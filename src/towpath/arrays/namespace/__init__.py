"""The array functions that `towpath` exports. They are imported at the first use of one."""

from .creating.creation import *  # noqa: F403
from .creating.files import *  # noqa: F403
from .creating.grids import *  # noqa: F403
from .creating.ranges import *  # noqa: F403
from .mathematics.calculus import *  # noqa: F403
from .mathematics.contraction import *  # noqa: F403
from .mathematics.elementwise import *  # noqa: F403
from .mathematics.products import *  # noqa: F403
from .properties.comparisons import *  # noqa: F403
from .properties.dtypes import *  # noqa: F403
from .properties.inspection import *  # noqa: F403
from .properties.settings import *  # noqa: F403
from .searching.positions import *  # noqa: F403
from .searching.selection import *  # noqa: F403
from .searching.sets import *  # noqa: F403
from .searching.sorting import *  # noqa: F403
from .shapes.editing import *  # noqa: F403
from .shapes.joining import *  # noqa: F403
from .shapes.manipulation import *  # noqa: F403
from .shapes.repetition import *  # noqa: F403
from .summaries.histograms import *  # noqa: F403
from .summaries.nans import *  # noqa: F403
from .summaries.quantiles import *  # noqa: F403
from .summaries.reductions import *  # noqa: F403
from .summaries.statistics import *  # noqa: F403
