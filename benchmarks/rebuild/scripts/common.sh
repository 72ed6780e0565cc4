# What the routes' scripts share. The benchmark sets the names in capitals.

add_nvidia_repository() {
    curl -fsS -O "$KEYRING_URL"
    sudo dpkg -i "${KEYRING_URL##*/}"
    sudo sed -i "s#https://[^ ]*#${KEYRING_URL%/*}/#" /etc/apt/sources.list.d/cuda-*.list
    sudo apt-get update
}

download_model() {
    curl -fsS -L --create-dirs -o "$MODEL" "$MODEL_URL"
}

first_token() {
    timeout 300 sh -c "$FIRST_TOKEN" || { tail -n 40 ~/server.log; return 1; }
}

nvidia-smi --query-gpu=name,driver_version,compute_cap --format=csv
