! The Kronecker product of T(K) and SECOND.
#ifdef INTERFACES
interface kron
  module procedure NAMED(kron, T, K, TAG)
end interface
#else
pure function NAMED(kron, T, K, TAG)(a, b) result(c)
  T(K), intent(in) :: a(:,:)
  SECOND, intent(in) :: b(:,:)
  PRODUCT :: c(size(a, 1)*size(b, 1), size(a, 2)*size(b, 2))
  integer :: i, j
  call require_memory(c)
  do j = 1, size(a, 2)
    do i = 1, size(a, 1)
      c((i-1)*size(b, 1) + 1:i*size(b, 1), (j-1)*size(b, 2) + 1:j*size(b, 2)) = a(i,j)*b
    end do
  end do
end function
#endif
#undef SECOND
#undef PRODUCT
#undef TAG
