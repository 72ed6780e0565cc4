install_engine() {
    add_nvidia_repository
    sudo apt-get install -y cuda-toolkit-12-8 build-essential cmake git
    export PATH=/usr/local/cuda-12.8/bin:$PATH
    unset LC_CTYPE  # Ansible sets it, and ccache would count its build as another
    git clone --depth 1 --branch "$TAG" "$SOURCE" llama.cpp
    # The lab has neither OpenSSL's headers nor the web UI, and llamalift builds without them too.
    cmake -S llama.cpp -B llama.cpp/build -DCMAKE_CUDA_ARCHITECTURES=86 -DLLAMA_OPENSSL=OFF \
        -DLLAMA_USE_PREBUILT_UI=OFF $BUILD_OPTIONS
    cmake --build llama.cpp/build --config Release -j "$(nproc)" -t llama-server
}

start_server() {
    detach llama.cpp/build/bin/llama-server -m "$MODEL" -ngl all -c "$CONTEXT" --port 8080
}
