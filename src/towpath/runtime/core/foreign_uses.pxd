from towpath.runtime.core.views cimport *

cpdef void follow_sharers(LaneState lane, View view)
