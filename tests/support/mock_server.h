// An HTTP server on the loopback interface, for the length of a test.
#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace braid::test {

class MockServer {
 public:
  // From a request's head to the bytes to send before the connection closes.
  explicit MockServer(std::function<std::string(const std::string&)> answer);
  ~MockServer();

  const std::string& url() const { return url_; }
  std::vector<std::string> requests();

 private:
  void serve();

  std::function<std::string(const std::string&)> answer_;
  int socket_;
  std::string url_;
  std::mutex mutex_;
  std::vector<std::string> requests_;
  std::thread thread_;
};

// `headers` are whole lines.
std::string http_response(int status, const std::string& headers = "", const std::string& body = "");

}  // namespace braid::test
