// libFuzzer on the parser that SKYTAPE_FUZZ names. InputError is its only allowed failure.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "io/json.h"
#include "io/npy_reader.h"
#include "io/table/table.h"
#include "massmap/linear/power_spectrum.h"
#include "massmap/maps/kappa_reader.h"
#include "massmap/networks/map_network.h"
#include "models/decoder.h"
#include "models/denoiser.h"

namespace skytape {
namespace {

template <class Read>
void ignore_input_error(const Read& read) {
  try {
    read();
  } catch (const InputError&) {
    return;
  }
}

void read_text(const std::string& path) {
  ignore_input_error([&] { PowerSpectrum::read(path); });
  const auto table =
      open_table(path, {.expected_columns = {{"ra"}, {"dec"}, {"e1"}, {"e2"}}}, "table");
  table->describe_contents();
  if (table->columns().empty()) return;
  const Index last = std::ssize(table->columns()) - 1;
  table->for_each_block(last > 0 ? std::vector<Index>{last, 0} : std::vector<Index>{0},
                        [](const TableBlock& block) {
                          if (std::ssize(block.values[0]) != block.row_count) std::abort();
                          return [] {};
                        });
}

void read_npy(const std::string& path) {
  const KappaFile file = open_kappa_file(path);
  std::vector<float> map(file.height * file.width);
  file.read_checked(file.count - 1, map);
}

void read_model(const std::string& path) {
  const TensorFile file = read_safetensors(path);
  Context context;
  ignore_input_error([&] { Decoder(context, file); });
  ignore_input_error([&] { Denoiser(context, file); });
  MapNetwork(context, ModelKind::kUnrolled, file);
}

void read_json(const std::string& path) { read_settings(path); }

}  // namespace
}  // namespace skytape

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  using namespace skytape;
  static const auto read = std::map<std::string, void (*)(const std::string&)>{
      {"text", read_text},
      {"npy", read_npy},
      {"model", read_model},
      {"json", read_json}}.at(std::getenv("SKYTAPE_FUZZ"));
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes, size, 0) < 0) std::abort();
  ignore_input_error([&] { read(fmt::format("/proc/self/fd/{}", file)); });
  return 0;
}
