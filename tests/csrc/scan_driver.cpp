// Runs a scan without Python. Arguments: the variant, and the numbers of rows, queries, dimensions and results.
// Standard input has the rows, their codes and the queries. Each candidate's query and id are printed.
#include <cstdio>
#include <cstdlib>

#include "scan.h"

template <class T>
std::vector<T> read(size_t count) {
  std::vector<T> values(count);
  if (std::fread(values.data(), sizeof(T), count, stdin) != count) std::exit(1);
  return values;
}

int main(int count, char** argv) {
  if (count == 1) {
    for (const auto& name : vreid::scan_variants()) std::puts(name.c_str());
    return 0;
  }
  const int rows = std::atoi(argv[2]), queries = std::atoi(argv[3]), width = std::atoi(argv[4]), k = std::atoi(argv[5]);
  const auto coded = read<vreid::CodedRow>(rows);
  const auto codes = read<uint8_t>(rows * width);
  const auto exact = read<float>(queries * width);
  const std::vector<vreid::CodedBlock> blocks{{coded.data(), codes.data(), rows}};
  const auto found = vreid::scan({blocks, exact.data(), queries, width, k, {{}, {}, -1}, 1 << 30}, 1, argv[1]);
  for (size_t n = 0; n < found.ids.size(); ++n) std::printf("%ld %ld\n", long(found.queries[n]), long(found.ids[n]));
}
