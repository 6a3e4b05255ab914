#pragma once

#include <c10/util/Logging.h>
// LibTorch has a macro of this name too.
#undef CHECK
#include <doctest/doctest.h>
