// The CUDA entry points. The grid's x covers an image's items, and its y the images.
#include "crop.h"
#include "perspective.h"

extern "C" __global__ void vreid_warp(const vreid::WarpJob job) {
  vreid::warp_item(job, blockIdx.y, blockIdx.x * blockDim.x + threadIdx.x);
}

extern "C" __global__ void vreid_crop(const __grid_constant__ vreid::CropJob job) {
  vreid::crop_item(job, blockIdx.y, blockIdx.x * blockDim.x + threadIdx.x);
}
