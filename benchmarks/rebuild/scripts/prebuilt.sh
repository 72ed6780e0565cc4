install_engine() {
    curl -fsS "$PROGRAM_URL" | zstd -d -o llama
    chmod +x llama
}

start_server() {
    detach ./llama serve -m "$MODEL" -ngl all -c "$CONTEXT" --port 8080
}
