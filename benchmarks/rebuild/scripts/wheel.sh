install_engine() {
    add_nvidia_repository
    sudo apt-get install -y cuda-cudart-12-5 libcublas-12-5 python3-venv
    sudo ldconfig
    python3 -m venv llama-env
    llama-env/bin/pip install --no-cache-dir --index-url "$PYPI" "$BINDINGS" \
        --only-binary llama-cpp-python --extra-index-url "$WHEELS"
}

start_server() {
    detach llama-env/bin/python -m llama_cpp.server --model "$MODEL" --n_gpu_layers -1 \
        --n_ctx "$CONTEXT" --port 8080 --api_key "$LLAMA_API_KEY"
}
