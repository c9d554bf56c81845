/* What a reduction or scan carries from one iteration to the next. Without folds it is empty. */

#define DIMENSIONS $dimensions
#define FOLDS $folds
#define COMMUTES $commutes
#define SCAN $scan  /* 1 inclusive, 2 exclusive */
#define FIELDS(X) $fields
#define CONSTANTS(X) $constants  /* the kernel's numbers that a Reducer's function reads */

#define TP_MEMBER(T, name) T name;
#define TP_NAME(T, name) name,
typedef struct { FIELDS(TP_MEMBER) } folded;
typedef struct { CONSTANTS(TP_MEMBER) } constants;

TP_FUNCTION folded identity(void) {
    folded start = {$identity};
    return start;
}

/* `a` comes before `b`. */
TP_FUNCTION folded combine(constants given, folded a, folded b) {
    $combine
    return a;
}
