// The CUDA kernels' own bodies, compiled for the host and run over a launch grid in plain loops.
#include "crop.h"
#include "perspective.h"

extern "C" void vreid_warp(const vreid::WarpJob* job, int items, int images) {
  for (int n = 0; n < images; ++n)
    for (int item = 0; item < items; ++item) vreid::warp_item(*job, n, item);
}

extern "C" void vreid_crop(const vreid::CropJob* job, int items, int images) {
  for (int n = 0; n < images; ++n)
    for (int item = 0; item < items; ++item) vreid::crop_item(*job, n, item);
}
