nvidia-smi | head -4
add_nvidia_repository
sudo apt-get install -y cuda-cudart-12-5 libcublas-12-5 python3-venv
sudo ldconfig
/sbin/ldconfig -p | grep -E "libcudart.so.12|libcublas.so.12"

python3 -m venv ~/llama-env
source ~/llama-env/bin/activate
pip install --index-url "$PYPI" --upgrade pip
pip install --index-url "$PYPI" "$BINDINGS" --only-binary llama-cpp-python \
    --extra-index-url "$WHEELS"
python -c "import llama_cpp; assert llama_cpp.llama_supports_gpu_offload()"

download_model
python -m llama_cpp.server --model "$MODEL" --n_gpu_layers -1 --n_ctx "$CONTEXT" --port 8080 \
    --api_key "$LLAMA_API_KEY" >~/server.log 2>&1 &
first_token
