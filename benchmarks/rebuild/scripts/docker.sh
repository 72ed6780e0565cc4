# The stand-in toolkit hands over no device file, and the hosts lack that capability themselves.
gpus=(--gpus all --device /dev/nvidiactl --cap-drop AUDIT_WRITE)

install_engine() {
    docker run --rm "${gpus[@]}" "$IMAGE" --list-devices
}

start_server() {
    detach docker run "${gpus[@]}" -p 127.0.0.1:8080:8080 -v "$MODEL:$MODEL" \
        -e LLAMA_API_KEY "$IMAGE" -m "$MODEL" -ngl all -c "$CONTEXT"
}
