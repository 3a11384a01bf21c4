! The transforms of kind K and rank RANK.
#define ANY(d) :
#define SAME(d) size(x, d)
#define HALF(d) min(size(x, d)/2 + 1, size(x, d))
#define FIRST_HALVED(d) merge(HALF(d), SAME(d), d == 1)
#define DIM_HALVED(d) merge(HALF(d), SAME(d), d == dim)
#define FIRST_GIVEN(d) merge(n, SAME(d), d == 1)
#define DIM_GIVEN(d) merge(n, SAME(d), d == dim)

#ifdef INTERFACES
interface fft
  module procedure NAMED(fft, complex, K, RANK), NAMED(fft, complex_dim, K, RANK)
  module procedure NAMED(fft, real, K, RANK), NAMED(fft, real_dim, K, RANK)
end interface
interface ifft
  module procedure NAMED(ifft, complex, K, RANK), NAMED(ifft, complex_dim, K, RANK)
end interface
interface rfft
  module procedure NAMED(rfft, real, K, RANK), NAMED(rfft, real_dim, K, RANK)
end interface
interface irfft
  module procedure NAMED(irfft, complex, K, RANK), NAMED(irfft, complex_dim, K, RANK)
end interface
#else
pure function NAMED(fft, complex, K, RANK)(x) result(y)
  complex(K), intent(in) :: x(EACH(ANY))
  complex(K) :: y(EACH(SAME))
  call apply(forward, 0, K, b=x, x=y)
end function

pure function NAMED(fft, complex_dim, K, RANK)(x, dim) result(y)
  complex(K), intent(in) :: x(EACH(ANY))
  integer, intent(in) :: dim
  complex(K) :: y(EACH(SAME))
  call apply(forward, checked(dim, RANK, 'fft'), K, b=x, x=y)
end function

pure function NAMED(fft, real, K, RANK)(x) result(y)
  real(K), intent(in) :: x(EACH(ANY))
  complex(K) :: y(EACH(SAME))
  y = fft(cmplx(x, kind=K))
end function

pure function NAMED(fft, real_dim, K, RANK)(x, dim) result(y)
  real(K), intent(in) :: x(EACH(ANY))
  integer, intent(in) :: dim
  complex(K) :: y(EACH(SAME))
  y = fft(cmplx(x, kind=K), dim)
end function

pure function NAMED(ifft, complex, K, RANK)(x) result(y)
  complex(K), intent(in) :: x(EACH(ANY))
  complex(K) :: y(EACH(SAME))
  call apply(inverse, 0, K, b=x, x=y)
end function

pure function NAMED(ifft, complex_dim, K, RANK)(x, dim) result(y)
  complex(K), intent(in) :: x(EACH(ANY))
  integer, intent(in) :: dim
  complex(K) :: y(EACH(SAME))
  call apply(inverse, checked(dim, RANK, 'ifft'), K, b=x, x=y)
end function

pure function NAMED(rfft, real, K, RANK)(x) result(y)
  real(K), intent(in) :: x(EACH(ANY))
  complex(K) :: y(EACH(FIRST_HALVED))
  call apply(from_reals, 0, K, b=x, x=y)
end function

pure function NAMED(rfft, real_dim, K, RANK)(x, dim) result(y)
  real(K), intent(in) :: x(EACH(ANY))
  integer, intent(in) :: dim
  complex(K) :: y(EACH(DIM_HALVED))
  call apply(from_reals, checked(dim, RANK, 'rfft'), K, b=x, x=y)
end function

pure function NAMED(irfft, complex, K, RANK)(x, n) result(y)
  complex(K), intent(in) :: x(EACH(ANY))
  integer, intent(in) :: n
  real(K) :: y(EACH(FIRST_GIVEN))
  call apply(to_reals, 0, K, b=x, x=y)
end function

pure function NAMED(irfft, complex_dim, K, RANK)(x, n, dim) result(y)
  complex(K), intent(in) :: x(EACH(ANY))
  integer, intent(in) :: n, dim
  real(K) :: y(EACH(DIM_GIVEN))
  call apply(to_reals, checked(dim, RANK, 'irfft'), K, b=x, x=y)
end function
#endif
