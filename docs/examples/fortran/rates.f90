! Prints the rates of Robertson's kinetics at one point:
!
!     cyxla compile robertson && gfortran rates.f90 $(cyxla config --libs) -o rates && ./rates
!
! Arrays are row-major, so a JAX array of shape (m, n) is a Fortran array of shape (n, m).
program rates
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  implicit none

  interface
    integer(c_int) function cyxla_load(path, options, executable) bind(c)
      import
      character(kind=c_char), intent(in) :: path(*)
      type(c_ptr), value :: options
      type(c_ptr), intent(out) :: executable
    end function
    integer(c_int) function cyxla_call(executable, inputs, outputs) bind(c)
      import
      type(c_ptr), value :: executable
      type(c_ptr), intent(in) :: inputs(*), outputs(*)
    end function
    subroutine cyxla_executable_release(executable) bind(c)
      import
      type(c_ptr), value :: executable
    end subroutine
    type(c_ptr) function cyxla_last_error() bind(c)
      import
    end function
    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface

  type(c_ptr) :: model
  real(c_double), target :: y(3) = [1d0, 1d-4, 0.5d0], rate(3)

  call check(cyxla_load("robertson.cyxla" // c_null_char, c_null_ptr, model))
  call check(cyxla_call(model, [c_loc(y)], [c_loc(rate)]))
  print "(3f8.3)", rate
  call cyxla_executable_release(model)

contains

  subroutine check(status)
    integer(c_int), intent(in) :: status
    character(kind=c_char), pointer :: message(:)
    if (status == 0) return
    call c_f_pointer(cyxla_last_error(), message, [strlen(cyxla_last_error())])
    write (error_unit, "(*(a))") message
    stop 1
  end subroutine
end program
