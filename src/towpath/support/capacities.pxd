# The sizes of the compiled core's fixed arrays, and the limits that they follow from.

cdef enum:
    MOST_AXES = 64
    INLINE_AXES = 5  # A view with more allocates room for them.
    MOST_RANGES = 6  # of a policy

    # An expression that reaches one of these runs at once.
    MOST_DEPTH = 64
    MOST_STEPS = 256
    MOST_OPERANDS = 24

    MOST_MAPPED_AXES = 8  # of a kernel that takes in views of waiting work
    MOST_REPEATED_COST = 24  # of work that a kernel may do several times for one element, in additions

    MOST_STORES = 8  # that wait together
    MOST_FOLDS = 8  # that one kernel takes in, leaving aside those in each other's terms
    MOST_RESULTS = 16  # that one fused kernel keeps
    # Each of a plan's up to three roots may join three expressions that are just within the limits.
    CODE_ROOM = 10 * MOST_STEPS
    OPERAND_ROOM = 12 * MOST_OPERANDS
    WORD_ROOM = 8 * CODE_ROOM + (2 * MOST_AXES + 4) * OPERAND_ROOM
