// Times simdjson's On-Demand on the fields that `brute_force` reads of `auth`, or `wide` of its stream.
// It takes STREAM_FILE WORKLOAD. The file is read beforehand, and the values are only added up.

#include <simdjson.h>

#include <chrono>
#include <cstdint>
#include <iostream>
#include <string_view>

namespace {

using Record = simdjson::ondemand::document_reference;

std::uint64_t login(Record record) {
    std::uint64_t sum = std::string_view(record["type"]).size();
    sum += std::uint64_t(record["ts"]);
    sum += std::string_view(record["user"]).size();
    return sum + (bool(record["ok"]) ? 1 : 0);
}

std::uint64_t audit(Record record) {
    std::uint64_t sum = std::uint64_t(record["@timestamp"]);
    sum += std::string_view(record["user"]["name"]).size();
    sum += std::uint64_t(record["http"]["response"]["status"]);
    return sum + std::string_view(record["event"]["action"]).size();
}

}  // namespace

int main(int count, char** arguments) {
    if (count != 3) {
        std::cerr << "usage: simdjson STREAM_FILE WORKLOAD\n";
        return 2;
    }
    const simdjson::padded_string text = simdjson::padded_string::load(arguments[1]);
    const auto read = std::string_view(arguments[2]) == "wide" ? audit : login;
    const auto began = std::chrono::steady_clock::now();
    simdjson::ondemand::parser parser;
    simdjson::ondemand::document_stream records = parser.iterate_many(text);
    std::uint64_t events = 0;
    std::uint64_t sum = 0;
    for (Record record : records) {
        sum += read(record);
        events += 1;
    }
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - began;
    std::cout << R"({"seconds": )" << took.count() << R"(, "events": )" << events << R"(, "sum": )" << sum << "}\n";
}
