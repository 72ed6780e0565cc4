# The steps by hand. Each route's file adds install_engine and start_server.
# The benchmark sets the names in capitals.

read_gpu() {
    nvidia-smi --query-gpu=name,driver_version,compute_cap --format=csv
}

add_nvidia_repository() {
    curl -fsS -O "$KEYRING_URL"
    sudo dpkg -i "${KEYRING_URL##*/}"
    sudo sed -i "s#https://[^ ]*#${KEYRING_URL%/*}/#" /etc/apt/sources.list.d/cuda-*.list
    sudo apt-get update
}

# In place of llama.cpp's -hf, which the lab's builds cannot do. It too uses one connection.
download_model() {
    curl -fsS -L -o "$MODEL" "$MODEL_URL"
}

detach() {
    setsid "$@" </dev/null >~/server.log 2>&1 &
}

first_token() {
    timeout 300 sh -c "$FIRST_TOKEN" || { tail -n 40 ~/server.log; return 1; }
}
