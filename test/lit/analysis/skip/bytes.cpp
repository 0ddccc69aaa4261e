// A class stays as it is where more members would compile, and change the program.
// RUN: %rewrite %s
#include <torch/torch.h>
#include <span>
using at::scaled_dot_product_attention;
using torch::Tensor;

struct Zeroed { int n; Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
template <typename T> void zero(T& x) { std::memset(&x, 0, sizeof x); }
void use(Zeroed& z) { zero(z); }
// DIAG: warning: 'Zeroed' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-3]]:{{[0-9]+}}: note: its bytes are used

struct Allocated { int n; Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
Allocated* allocate() { void* raw = std::calloc(1, 64); return static_cast<Allocated*>(raw); }
// DIAG: warning: 'Allocated' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-2]]:{{[0-9]+}}: note: its bytes are used

struct Read { int n = 1; Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
struct Layer : Read { float gain; };
void use(std::vector<Layer>& all, FILE* from) { (void)!std::fread(all.data(), 8, all.size(), from); }
// DIAG: warning: 'Read' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-2]]:{{[0-9]+}}: note: its bytes are used

struct Written { int n; Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
void use(const std::array<Written, 2>& all, std::ostream& to) { to.write(reinterpret_cast<const char*>(&all), 8); }
// DIAG: warning: 'Written' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-2]]:{{[0-9]+}}: note: its bytes are used

struct Viewed { int n; Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
Viewed* view(void* buffer) { return static_cast<Viewed*>(buffer); }
// DIAG: warning: 'Viewed' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-2]]:{{[0-9]+}}: note: its bytes are used

struct Spanned { int n; Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
auto use(std::span<Spanned> all) { return std::as_bytes(all); }
// DIAG: warning: 'Spanned' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-2]]:{{[0-9]+}}: note: its bytes are used

struct Placed { int n; Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
Placed* place(char* buffer) { return new (buffer) Placed; }
// DIAG: warning: 'Placed' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-2]]:{{[0-9]+}}: note: it is made in a buffer

struct Measured { int n; Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
bool fits(const Measured& m) { return sizeof m <= 8; }
// DIAG: warning: 'Measured' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-2]]:{{[0-9]+}}: note: its size is used

struct Punned { int n; Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
union Either { Punned p; int bits; Either() {} ~Either() {} };
// DIAG: warning: 'Punned' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-2]]:{{[0-9]+}}: note: it is part of a union

struct Asked { int n; Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
template <typename T, bool = std::is_trivially_copyable_v<T>> struct Saver {};
Saver<Asked> saver;
// DIAG: warning: 'Asked' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-3]]:{{[0-9]+}}: note: a type trait

struct Builtin { int n; Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
int path() { return __is_trivial(Builtin) ? 1 : 2; }
// DIAG: warning: 'Builtin' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-2]]:{{[0-9]+}}: note: a type trait

struct Elided { Tensor t; Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
struct Tag { int& id; const char* name; };
struct Tagged { Elided e; Tag tag; };
Tagged tagged(int& id) { return {Tensor(), {id, "name"}}; }
// DIAG: warning: 'Elided' is not quantized: more members {{.*}} [cannot-attach]
// DIAG-NEXT: :[[@LINE-2]]:{{[0-9]+}}: note: it is initialized without braces

// None of these depends on its members.
struct Ordinary { int n; Tensor f(Tensor x) { return scaled_dot_product_attention(x, x, x); } };
// CHECK: struct Ordinary {{.*}}(q_bmm_quantizer(x), k_bmm_quantizer(x), v_bmm_quantizer(x))
int on_event(void* context) { return static_cast<Ordinary*>(context)->n; }
size_t use(Ordinary a) {
  Ordinary pair[2] = {{1}, 2};
  std::vector<Ordinary> copies(3, a);
  std::optional<Ordinary> maybe = Ordinary{.n = 3};
  std::cout << &a << on_event(&*maybe);
  std::memset(&a.n, 0, sizeof a.n);
  return sizeof pair / sizeof pair[0];
}
