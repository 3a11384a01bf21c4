/* The yardstick of math.rs: the C library's long double functions, which have at least 11 more bits than a double.
 * `long_double FUNCTION real|complex` reads two complex doubles at a time, and writes each result as two: the
 * nearest one, and what is left over. */
#include <complex.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define REAL(name, value) if (!strcmp(function, #name)) return value;
#define BOTH(name, f, ...) REAL(name, is_complex ? c##f##l(z, ##__VA_ARGS__) : f##l(x, ##__VA_ARGS__))

static long double complex apply(const char *function, int is_complex, long double complex z, long double complex w) {
  long double x = creall(z), y = creall(w);
  BOTH(Exp, exp) BOTH(Log, log) BOTH(Pow, pow, w) BOTH(Sqrt, sqrt)
  BOTH(Sin, sin) BOTH(Cos, cos) BOTH(Tan, tan) BOTH(Asin, asin) BOTH(Acos, acos) BOTH(Atan, atan)
  BOTH(Sinh, sinh) BOTH(Cosh, cosh) BOTH(Tanh, tanh) BOTH(Asinh, asinh) BOTH(Acosh, acosh) BOTH(Atanh, atanh)
  REAL(Log10, log10l(x)) REAL(Atan2, atan2l(x, y)) REAL(Hypot, hypotl(x, y))
  REAL(Erf, erfl(x)) REAL(Erfc, erfcl(x)) REAL(Gamma, tgammal(x)) REAL(LogGamma, lgammal(x))
  return z / w;
}

int main(int argc, char **argv) {
  double complex in[2];
  while (argc == 3 && fread(in, sizeof in, 1, stdin)) {
    long double complex value = apply(argv[1], !strcmp(argv[2], "complex"), in[0], in[1]);
    double complex out[2] = {value, value - (double complex)value};
    fwrite(out, sizeof out, 1, stdout);
  }
  return argc != 3;
}
