! Every specific, once for each kind K.
#define K 4
#include "specifics.inc"
#undef K
#define K 8
#include "specifics.inc"
#undef K
