# The stand-in toolkit hands over no device file, and the hosts lack that capability themselves.
gpus=(--gpus all --device /dev/nvidiactl --cap-drop AUDIT_WRITE)
docker run --rm "${gpus[@]}" "$IMAGE" --list-devices

# In place of -hf, which this build cannot do: one connection, after the pull.
download_model
docker run -d --name llama "${gpus[@]}" -p 127.0.0.1:8080:8080 -v "$MODEL:$MODEL" \
    -e LLAMA_API_KEY "$IMAGE" -m "$MODEL" -ngl all -c "$CONTEXT"
docker logs -f llama >~/server.log 2>&1 &
first_token
