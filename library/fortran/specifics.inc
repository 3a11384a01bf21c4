! The specifics of kind K. EACH(f) is f(1), ..., f(RANK).
#define RANK 1
#define EACH(f) f(1)
#include "transforms.inc"
#undef RANK
#undef EACH
#define RANK 2
#define EACH(f) f(1), f(2)
#include "transforms.inc"
#undef RANK
#undef EACH
#define RANK 3
#define EACH(f) f(1), f(2), f(3)
#include "transforms.inc"
#undef RANK
#undef EACH

#define T real
#include "matrices.inc"
#undef T
#define T complex
#include "matrices.inc"
#undef T
