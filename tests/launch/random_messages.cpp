// Seeded random messages, over real sockets, to the server and the client of the rendezvous. The
// fuzzer covers the decoder and the coordinator behind them.

#include <array>
#include <random>

#include "launch/loopback.hpp"

namespace random_messages {

using Kind = Message::Kind;

/// Its numbers are extreme, or so small that several messages have the same ones.
Message any_message(std::mt19937& random, Kind first, Kind last) {
  const auto number = [&] {
    const std::array<std::uint64_t, 8> numbers{0, 1, 2, 3, 1000, INT32_MAX, 1U << 31U, UINT64_MAX};
    return numbers[random() % numbers.size()];
  };
  const auto kinds = static_cast<unsigned>(last) - static_cast<unsigned>(first) + 1;
  Message message{static_cast<Kind>(static_cast<unsigned>(first) + random() % kinds), number(),
                  static_cast<int>(random() % 4), static_cast<int>(random() % 5), number()};
  for (auto left = random() % 3 * (random() % 40); left > 0; --left)
    message.text += static_cast<char>(random());
  return message;
}

TEST_CASE("a server keeps answering, whatever other clients with its token send") {
  std::mt19937 random(1);
  Endpoint endpoint = new_endpoint();
  const Rendezvous job = attend(endpoint, 0, 1).get();
  const Message hello{Kind::hello, 0, 0, 0, 0, endpoint.token};
  for (int round = 0; round < 100; ++round) {
    std::array<Socket, 3> peers{call(endpoint), call(endpoint), call(endpoint)};
    for (Socket& peer : peers) peer.write(hello);
    for (int left = 20; left > 0; --left) {
      const Kind last = left % 2 == 0 ? Kind::ping : left > 1 ? Kind::id : Message::last_kind;
      peers[random() % peers.size()].write(any_message(random, Kind::keepalive, last));
    }
    Socket healthy = call(endpoint);
    healthy.write(hello);
    healthy.write({Kind::ping});
    bool is_answered = false;
    while (!is_answered && healthy.await(POLLIN, seconds(60)) &&
           healthy.read([&](const Message& message) {
             is_answered = is_answered || message.kind == Kind::pong;
             return true;
           })) {
    }
    REQUIRE(is_answered);
  }
  CHECK_FALSE(job.assignment.error_state->failed());
}

TEST_CASE("a client reconnects, whatever its server has sent") {
  std::mt19937 random(1);
  Address address = new_endpoint().addresses.front();
  Socket listener = Socket::listening(address);
  REQUIRE(listener);
  const auto next_connection = [&] {
    REQUIRE(listener.await(POLLIN, seconds(60)));
    return listener.accepted(address);
  };
  for (int round = 0; round < 30; ++round) {
    nc::detail::BootstrapClient client(Socket::connected(address, seconds(60)), address, "token",
                                       nullptr);
    client.hold({Kind::hold, 1, 0, 3});
    {
      // The client may try to serve at this address. It is taken, cut short, too long or unknown.
      std::string text(reinterpret_cast<const char*>(&address.storage), address.length);
      if (round % 4 == 1) text.resize(random() % text.size());
      if (round % 4 == 2) text.resize(text.size() + random() % 300);
      if (round % 4 == 3) text[1] = '\x7f';
      Socket server = next_connection();
      server.write({Kind::welcome, 1, 0, 0, nc::detail::network_stack_id(), text});
      for (int left = 20; left > 0; --left) {
        const Message message = any_message(random, Kind::failure, Kind::pong);
        if (message.kind != Kind::welcome) server.write(message);
      }
      shutdown(server.descriptor(), SHUT_WR);
      answers(server);
    }
    Socket again = next_connection();
    again.write({Kind::reject});
    CHECK(answers(again).at(0) == Kind::hello);
  }
}

}  // namespace random_messages
