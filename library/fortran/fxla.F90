! The module fxla. In a region the plugin lifts these functions by name; anywhere else they run as written here.
! A specific's name is its generic's, "_of_", and what tells it apart. Object files keep those names.
#define PASTE(a, b, c, d) a##_of_##b##c##d
#define NAMED(a, b, c, d) PASTE(a, b, c, d)
module fxla
  use iso_c_binding, only: c_char, c_int, c_null_char
  implicit none
  private
  public :: fft, ifft, rfft, irfft, cholesky, solve_triangular, kron, eye, dft_matrix, twiddle, stride_permutation

  ! In the order of the kernels' routines.
  enum, bind(c)
    enumerator :: forward, inverse, from_reals, to_reals, factorise, solve_lower, solve_upper
  end enum

  interface
    ! A transform goes along dim, or over all dimensions if that is zero. Only a solve reads a.
    pure subroutine apply(routine, dim, kind, a, b, x) bind(c, name='fxla_apply')
      import c_int
      integer(c_int), value :: routine, dim, kind
      type(*), intent(in), contiguous, optional :: a(..)
      type(*), intent(in), contiguous :: b(..)
      type(*), intent(inout), contiguous :: x(..)
    end subroutine

    ! flang does not check that it got the memory for a function's result.
    pure subroutine require_memory(matrix) bind(c, name='fxla_require_memory')
      type(*), intent(in) :: matrix(*)
    end subroutine

    pure subroutine fail(message) bind(c, name='fxla_fail')
      import c_char
      character(kind=c_char), intent(in) :: message(*)
    end subroutine
  end interface

#define INTERFACES
#include "kinds.inc"
#undef INTERFACES

contains

#include "kinds.inc"

  pure function eye(n) result(a)
    integer, intent(in) :: n
    real(8) :: a(n,n)
    integer :: i
    call require_memory(a)
    a = 0
    forall (i = 1:n) a(i,i) = 1
  end function

  pure function dft_matrix(n) result(a)
    integer, intent(in) :: n
    complex(8) :: a(n,n)
    call require_memory(a)
    a = fft(eye(n), dim=1)
  end function

  pure function twiddle(n, m) result(a)
    integer, intent(in) :: n, m
    complex(8) :: a(n,n)
    integer :: p
    call require_divisor(n, m, 'twiddle')
    call require_memory(a)
    a = 0
    forall (p = 0:n-1) a(p+1,p+1) = exp(cmplx(0, -2*acos(-1d0)/n*(p/m*mod(p, m)), 8))
  end function

  pure function stride_permutation(n, k) result(a)
    integer, intent(in) :: n, k
    real(8) :: a(n,n)
    integer :: i, j
    call require_divisor(n, k, 'stride_permutation')
    call require_memory(a)
    a = 0
    forall (i = 0:k-1, j = 0:n/k-1) a(i*(n/k) + j + 1, j*k + i + 1) = 1
  end function

  pure subroutine require(holds, message)
    logical, intent(in) :: holds
    character(*), intent(in) :: message
    if (.not. holds) call fail(message//c_null_char)
  end subroutine

  pure subroutine require_divisor(n, part, name)
    integer, intent(in) :: n, part
    character(*), intent(in) :: name
    call require(part > 0 .and. mod(max(n, 0), max(part, 1)) == 0, &
      'the second argument of `'//name//'` does not divide the first')
  end subroutine

  pure integer function checked(dim, rank, name)
    integer, intent(in) :: dim, rank
    character(*), intent(in) :: name
    if (dim < 1 .or. dim > rank) call fail('`dim` is not a dimension of the argument of `'//name//'`'//c_null_char)
    checked = dim
  end function
end module
