# The wheel route. apt and pip run as commands: Ansible's modules for them need Python packages
# that the hosts lack, and would only add time.
- hosts: all
  gather_facts: false
  tasks:
    - name: Read the GPU
      ansible.builtin.command: nvidia-smi --query-gpu=name,driver_version,compute_cap --format=csv
    - name: Fetch NVIDIA's keyring
      ansible.builtin.get_url:
        url: "{{ KEYRING_URL }}"
        dest: /tmp/keyring.deb
    - name: Install CUDA's runtime
      become: true
      ansible.builtin.shell: |
        set -e
        dpkg -i /tmp/keyring.deb
        sed -i 's#https://[^ ]*#{{ KEYRING_URL | dirname }}/#' /etc/apt/sources.list.d/cuda-*.list
        apt-get update
        apt-get install -y cuda-cudart-12-5 libcublas-12-5 python3-venv
        ldconfig
    - name: Make the environment
      ansible.builtin.command: python3 -m venv llama-env
    - name: Install the bindings
      ansible.builtin.command: >-
        llama-env/bin/pip install --no-cache-dir --index-url {{ PYPI }} {{ BINDINGS }}
        --only-binary llama-cpp-python --extra-index-url {{ WHEELS }}
    - name: Download the model
      ansible.builtin.get_url:
        url: "{{ MODEL_URL }}"
        dest: "{{ MODEL }}"
    - name: Start the server
      become: true
      ansible.builtin.command: "{{ START_BINDINGS }}"
    - name: Get the first token
      ansible.builtin.command:
        argv: [timeout, "300", sh, -c, "{{ FIRST_TOKEN }}"]
