#include "support/library.hpp"

const Library NCCL_CPP_TEST_LIBRARY = library_functions();
