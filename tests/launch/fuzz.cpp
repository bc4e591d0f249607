// For libFuzzer: the code that reads a socket, a launcher's variables or NCCL's settings.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <map>
#include <nccl_cpp.hpp>
#include <nccl_cpp/detail/backend/nccl_settings.hpp>
#include <nccl_cpp/detail/bootstrap/coordinator.hpp>
#include <nccl_cpp/detail/bootstrap/coordinator_client.hpp>
#include <nccl_cpp/detail/bootstrap/job_reader.hpp>
#include <nccl_cpp/detail/bootstrap/root_directory.hpp>
#include <nccl_cpp/detail/bootstrap/root_server.hpp>
#include <nccl_cpp/detail/bootstrap/wire.hpp>
#include <string>

namespace {

namespace detail = nccl_cpp::detail;
using detail::Message;

void require(bool condition) {
  if (!condition) std::abort();
}

struct Listener final : detail::CoordinatorClient, detail::Transport {
  Listener() {
    joins.push_front({{Message::Kind::join, 0, 1, 3}});
    hold({Message::Kind::hold, 1, 0, 3});
  }
  void send(const Message& /*message*/) override {}
  detail::Seconds silence(int client) override { return detail::Seconds(client); }
  void deliver(int /*client*/, const Message& message) override { receive(message); }
};

/// Both ends get every message, as from a peer that has the token but is out of its mind.
void read_socket(const std::string& bytes) {
  Listener listener;
  detail::Coordinator coordinator(1, listener);
  const detail::RendezvousRounds& rounds = coordinator.enable_rounds();
  detail::Decoder decoder;
  std::string encoded;
  for (std::size_t at = 0; at < bytes.size(); at += 7) {
    decoder.feed(&bytes[at], std::min<std::size_t>(7, bytes.size() - at));
    while (const auto message = decoder.next()) {
      encoded += detail::encode(*message);
      const auto client = static_cast<int>(message->value % 3);
      listener.deliver(0, *message);
      if (!coordinator.handle({client, client == 0}, *message)) coordinator.lose(client);
    }
  }
  for (const int client : rounds.silent_clients()) coordinator.lose(client);
  coordinator.table.send_gone();
  listener.check_departures(*listener.error_state_of(1), {0});
  for (const int client : {0, 1, 2}) coordinator.lose(client);
  require(coordinator.table.is_idle());
  require(bytes.compare(0, encoded.size(), encoded) == 0);
}

/// Well-formed messages with small numbers, which reach deeper than random bytes do.
void read_conversation(const std::string& bytes) {
  std::string wire;
  for (std::size_t at = 0; at + 2 < bytes.size(); at += 3) {
    const auto byte = [&](std::size_t i) { return static_cast<unsigned char>(bytes[at + i]); };
    constexpr unsigned kinds = static_cast<unsigned>(Message::last_kind) + 1;
    Message message{static_cast<Message::Kind>(byte(0) % 128U % kinds), byte(0) / 128U,
                    byte(1) % 5 - 1, byte(1) / 64, byte(2) % 4U};
    message.world_rank = message.rank;
    if (message.kind == Message::Kind::rejoin) {
      message.text = detail::RankSet({byte(2) / 16 - 8}).packed();
    } else if (message.kind == Message::Kind::join) {
      message.text = detail::concat(byte(2) / 128, "\nchosen");
    } else {
      // Call counts, with transfers to one peer.
      detail::put_number(message.text, byte(2) / 4U % 4U, 8);
      message.text += {0, static_cast<char>(byte(1) == 0), 1, 0};
      detail::put_number(message.text, byte(2) / 16U % 4U, 4);
      detail::put_number(message.text, byte(2) / 64U % 2U, 8);
      detail::put_number(message.text, byte(2) / 128U, 8);
    }
    wire += detail::encode(message);
  }
  read_socket(wire);
}

/// Well-formed call signatures of three ranks, with few enough values that they meet.
void read_signatures(const std::string& bytes) {
  std::string wire = detail::encode({Message::Kind::hold});
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    const int first = static_cast<unsigned char>(bytes[at]);
    const unsigned second = static_cast<unsigned char>(bytes[at + 1]);
    detail::CallSignature signature{
        {"send", second % 4, second / 255, "int32", "", -1, -1, -1, "", 0},
        0,
        second / 4 % 8,
        second / 254,
        true};
    (first / 3 % 2 == 0 ? signature.call.to : signature.call.from) = first / 6 % 5 - 1;
    Message message{Message::Kind::signatures, 0, first % 3, 3};
    detail::pack(signature, message.text);
    const auto unpacked = detail::unpack_signatures(message);
    require(!unpacked.empty() && unpacked[0].peer() == signature.peer());
    wire += detail::encode(message);
  }
  read_socket(wire + detail::encode({Message::Kind::question}) +
              detail::encode({Message::Kind::close_question}));
}

void require_valid(const detail::Job& job) {
  require(0 <= job.rank && job.rank < job.size && job.local_rank.value_or(0) >= 0);
  require(!job.root || (!job.root->host.empty() && job.root->port > 0 && job.root->port < 65536));
}

template <class Read>
void may_refuse(const Read& read) {
  try {
    read();
  } catch (const detail::Fault& fault) {
    require(fault.kind == detail::Fault::Kind::invalid_argument);
  }
}

/// Each line is the value of the next variable that the reader asks for, so that all are covered. A
/// byte above 127 stands for a whole line: an empty one or, above 191, a small number.
void read_variables(const std::string& bytes) {
  static std::map<std::string, std::string> variables;
  static std::string rest;
  variables.clear();
  rest = bytes;
  const auto lookup = [](const char* name) {
    const auto [variable, is_new] = variables.try_emplace(name);
    if (!is_new || rest.empty()) return variable->second;
    const auto first = static_cast<unsigned char>(rest.front());
    const std::size_t end = first > 127 ? 0 : std::min(rest.find('\n'), rest.size());
    variable->second = detail::trimmed(rest.substr(0, end));
    if (first > 191) variable->second = std::to_string(first % 4);
    rest.erase(0, end + 1);
    return variable->second;
  };
  require(!(detail::to_decimal(bytes) < 0));
  may_refuse([&] {
    const detail::Job job = detail::JobReader(lookup).read();
    require_valid(job);
    if (job.size > 1 || !job.warning.empty()) return;
    for (const detail::JobSigns& signs : detail::job_signs)
      require(lookup(signs.rank).find_first_not_of('0') == std::string::npos);
  });
}

/// The argument of `from_address`, a store's value, and requests to Slurm's first node. None of
/// these looks up a name.
void read_addresses(const std::string& bytes) {
  may_refuse([&] { require_valid(detail::job_at_address(bytes, 0, 2, "")); });
  for (const std::string& line : {bytes, "nccl_cpp," + bytes + ",1,token"}) {
    may_refuse([&] {
      const detail::Endpoint endpoint = detail::RootServer::parse_connection_string(line);
      require(!endpoint.addresses.empty() && !endpoint.addresses.back().text().empty());
    });
  }
  detail::RootEntry entry("t");
  for (const std::string& text : {bytes, bytes + "\nt"}) {
    const Message answer = entry.answer({Message::Kind::host, 0, 0, 0, 0, text});
    if (answer.kind == Message::Kind::reject) continue;
    require(text.substr(text.find('\n')) == "\nt");
    require(answer.text.empty() || detail::RootEntry::is_node_name(answer.text));
  }
}

/// A line of NCCL's configuration file is found behind any others.
void read_conf_file(const std::string& bytes) {
  static const int file = memfd_create("nccl.conf", 0);
  static const std::string path = detail::concat("/proc/self/fd/", file);
  const std::string text = bytes + "\nA=7";
  require(ftruncate(file, 0) == 0 && pwrite(file, text.data(), text.size(), 0) > 0);
  const auto value = detail::conf_file_value(path.c_str(), "A");
  require(value && (*value == "7" || bytes.find("A=" + *value) != std::string::npos));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  read_socket(bytes);
  read_conversation(bytes);
  read_signatures(bytes.substr(0, 64));
  read_variables(bytes);
  if (size <= 64) read_addresses(bytes), read_conf_file(bytes);
  return 0;
}
