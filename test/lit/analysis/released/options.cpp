// Inputs has original.cpp as release 0.1.0 (commit c5524e3) rewrote it with each option.
// Users have committed such sources, so never regenerate or edit these files.

// DEFINE: %{copy} = default.cpp
// DEFINE: %{options} =
// DEFINE: %{tool} = %attnquant --root=. model.cpp
// This rewrites the original, and then the result, which must stay as it is.
// DEFINE: %{check} = cp %S/Inputs/original.cpp model.cpp \
// DEFINE:   && %{tool} -i %{options} -- %flags && diff -u %S/Inputs/%{copy} model.cpp \
// DEFINE:   && %{tool} -i %{options} -- %flags && diff -u %S/Inputs/%{copy} model.cpp

// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: %{check}

// REDEFINE: %{copy} = kv-at-cache.cpp
// REDEFINE: %{options} = --kv-at=cache
// RUN: %{check}

// REDEFINE: %{copy} = attention-io.cpp
// REDEFINE: %{options} = --ops=attention-io
// RUN: %{check}

// REDEFINE: %{copy} = linear.cpp
// REDEFINE: %{options} = --ops=linear
// RUN: %{check}

// REDEFINE: %{copy} = conv.cpp
// REDEFINE: %{options} = --ops=conv
// RUN: %{check}

// REDEFINE: %{copy} = all-ops.cpp
// REDEFINE: %{options} = --ops=attention,attention-io,linear,conv
// RUN: %{check}

// REDEFINE: %{copy} = all-ops-at-cache.cpp
// REDEFINE: %{options} = --ops=attention,attention-io,linear,conv --kv-at=cache
// RUN: %{check}

// REDEFINE: %{copy} = class.cpp
// REDEFINE: %{options} = --class=Decoder
// RUN: %{check}

// REDEFINE: %{copy} = exclude-class.cpp
// REDEFINE: %{options} = --exclude-class=Decoder
// RUN: %{check}

// REDEFINE: %{copy} = assume-attention.cpp
// REDEFINE: %{options} = --assume-attention=NoSoftmax
// RUN: %{check}

// A mirror names its source by an absolute path, which the stored copy has without the folder.
// RUN: cp %S/Inputs/original.cpp model.cpp && %{tool} --output-dir=mirror -- %flags
// RUN: sed 's|"/.*/model.cpp"|"model.cpp"|' mirror/model.cpp | diff -u %S/Inputs/output-dir.cpp -

// To save parses, this unit has every copy, each in a namespace of its own.
// RUN: %compile -Werror -Wshadow -DWITH_MIRROR %s
// RUN: cp -r %s %S/Inputs . && rm Inputs/output-dir.cpp
// RUN: %attnquant --root=. -i --revert options.cpp -- %flags
// RUN: ls Inputs/*.cpp | xargs -n 1 diff -u %S/Inputs/original.cpp
#include <torch/torch.h>

#define released with_default
#include "Inputs/default.cpp"
#undef released

#define released with_kv_at_cache
#include "Inputs/kv-at-cache.cpp"
#undef released

#define released with_attention_io
#include "Inputs/attention-io.cpp"
#undef released

#define released with_linear
#include "Inputs/linear.cpp"
#undef released

#define released with_conv
#include "Inputs/conv.cpp"
#undef released

#define released with_all_ops
#include "Inputs/all-ops.cpp"
#undef released

#define released with_all_ops_at_cache
#include "Inputs/all-ops-at-cache.cpp"
#undef released

#define released with_class
#include "Inputs/class.cpp"
#undef released

#define released with_exclude_class
#include "Inputs/exclude-class.cpp"
#undef released

#define released with_assume_attention
#include "Inputs/assume-attention.cpp"
#undef released

#ifdef WITH_MIRROR
#define released with_output_dir
#include "Inputs/output-dir.cpp"
#undef released
#endif
