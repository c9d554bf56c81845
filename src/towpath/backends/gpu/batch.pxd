from towpath.backends.gpu.launch cimport *

cdef extern from "backends/gpu/batch.h":
    enum:
        TP_RING, TP_ARGUMENT_ROOM, TP_ARGUMENT_WORDS, TP_MOST_SENT, TP_PAUSE_NANOSECONDS

    ctypedef struct tp_batch:
        pass

    tp_batch* tp_new_batch(tp_sender* sender)
    long long tp_now()
    size_t tp_waiting(tp_batch* batch)
    bint tp_flush(tp_batch* batch, int kept) nogil
    void tp_add(tp_batch* batch, tp_launch* launch, bint has_courier)
    void tp_watch(tp_batch* batch, bint is_watched) nogil
    void tp_lock(tp_batch* batch) nogil
    void tp_unlock(tp_batch* batch)
    bint tp_start_courier()
    void tp_stop_courier()
    void tp_forget_courier()
