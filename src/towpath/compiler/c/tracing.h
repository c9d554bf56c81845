/* For the simulator: the lowest and highest offsets that a kernel reads and writes in each array. */

#define TP_SIMULATED
struct { i64 lowest, highest; } tp_touched[2 * TP_ARRAYS + 1];

TP_FUNCTION i64 TP_TOUCH(int entry, i64 offset) {
    if (offset < tp_touched[entry].lowest) tp_touched[entry].lowest = offset;
    if (offset > tp_touched[entry].highest) tp_touched[entry].highest = offset;
    return offset;
}
