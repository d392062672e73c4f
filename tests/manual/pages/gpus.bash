# shellcheck shell=bash
# The page's programs are built against CUDA's and NCCL's own headers and libraries, and run on the emulated device.
cuda=/usr/local/cuda
for file in include/cuda_runtime.h include/nccl.h lib64/libcudart.so lib64/libnccl.so; do
  [[ -e $cuda/$file ]] || skip "There is no $cuda/$file."
done

emulated=$BUILD/lib/tutti-test/libtutti-device-emulated.so
sources=$SOURCE/tests/manual/pages/gpus
runtime=$(objdump -p $cuda/lib64/libcudart.so | awk '$1 == "SONAME" { print $2 }')
read -ra tutti_flags <<<"$(pkg-config --cflags --libs tutti)"
export TUTTI_PLUGIN_PATH=$HOME/emulated-cuda LD_LIBRARY_PATH=$HOME/emulated-cuda

mkdir "$TUTTI_PLUGIN_PATH" &&
  ln -s "$emulated" "$TUTTI_PLUGIN_PATH/libtutti-device-cuda.so" &&
  c++ -shared -fPIC "$sources/emulated_runtime.cpp" -I"$SOURCE/tests" -I$cuda/include "$emulated" "${tutti_flags[@]}" \
    -Wl,-soname,"$runtime",--default-symver -o "$TUTTI_PLUGIN_PATH/$runtime" &&
  mpicc "$sources/nccl_app.c" -I$cuda/include -L$cuda/lib64 -lnccl -lcudart -o nccl_app
