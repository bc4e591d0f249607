// What released programs assume about the names that <nccl_cpp.hpp> does and does not bring.

#include <nccl_cpp.hpp>

// These belong to the other entry headers, so a program that lacks those may use them. Eigen has a
// `Dynamic`, for example.
namespace other {
struct DeviceCommunicator {};
struct Dynamic {};
struct Fused {};
struct FusedOptions {};
struct HostFault {};
struct Wire {};
}  // namespace other

using namespace nccl_cpp;
using namespace other;

void take(DeviceCommunicator, Dynamic, Fused, FusedOptions, HostFault, Wire);

// Header-only mode includes the headers of these.
void take(std::condition_variable&, std::deque<int>&, std::forward_list<int>&, std::map<int, int>&,
          std::ostream_iterator<int>&, std::set<int>&, std::thread&, decltype(std::gcd(1, 1)));
