! The solves and Kronecker products whose first argument is T(K).
#ifdef INTERFACES
interface cholesky
  module procedure NAMED(cholesky, T, K, 2)
end interface
interface solve_triangular
  module procedure NAMED(solve_triangular, T, K, 1), NAMED(solve_triangular, T, K, 2)
end interface
#else
pure function NAMED(cholesky, T, K, 2)(a) result(l)
  T(K), intent(in) :: a(:,:)
  T(K) :: l(size(a, 1), size(a, 1))
  integer :: i
  call require(size(a, 1) == size(a, 2), 'the matrix of `cholesky` is not square')
  call apply(factorise, 0, K, b=a, x=l)
  call require(all([(real(l(i,i), K) > 0, i = 1, size(l, 1))]), 'the matrix of `cholesky` is not positive definite')
end function

pure function NAMED(solve_triangular, T, K, 1)(a, b, lower) result(x)
  T(K), intent(in) :: a(:,:), b(:)
  logical, intent(in) :: lower
  T(K) :: x(size(b))
  x = reshape(solve_triangular(a, reshape(b, [size(b), 1]), lower), shape(b))
end function

pure function NAMED(solve_triangular, T, K, 2)(a, b, lower) result(x)
  T(K), intent(in) :: a(:,:), b(:,:)
  logical, intent(in) :: lower
  T(K) :: x(size(b, 1), size(b, 2))
  call require(size(a, 1) == size(a, 2), 'the matrix of `solve_triangular` is not square')
  call require(size(a, 1) == size(b, 1), 'the arguments of `solve_triangular` differ in their number of rows')
  call apply(merge(solve_lower, solve_upper, lower), 0, K, a, b, x)
end function
#endif

#define SECOND real(4)
#define PRODUCT T(K)
#define TAG r4
#include "kron.inc"
#define SECOND real(8)
#define PRODUCT T(8)
#define TAG r8
#include "kron.inc"
#define SECOND complex(4)
#define PRODUCT complex(K)
#define TAG c4
#include "kron.inc"
#define SECOND complex(8)
#define PRODUCT complex(8)
#define TAG c8
#include "kron.inc"
