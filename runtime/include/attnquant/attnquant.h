// The whole runtime.
#pragma once

#include <attnquant/calibrate.h>
#include <attnquant/codes.h>
#include <attnquant/compare.h>
#include <attnquant/config.h>
#include <attnquant/kv_cache.h>
#include <attnquant/model.h>
#include <attnquant/recipe.h>
#include <attnquant/report.h>
#include <attnquant/search.h>
#include <attnquant/state.h>
#include <attnquant/tensor_quantizer.h>
