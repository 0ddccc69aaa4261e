#pragma once

/// Marks what the shared library exports.
#define ATTNQUANT_API __attribute__((visibility("default")))
