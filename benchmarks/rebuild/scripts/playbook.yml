# The script's steps as three tasks. Modules for apt and pip would only add time.
- hosts: all
  gather_facts: false
  module_defaults:
    ansible.builtin.shell:
      executable: /bin/bash
  tasks:
    - name: Install the engine
      ansible.builtin.shell: "{{ functions }}\nread_gpu; install_engine"
    - name: Download the model
      ansible.builtin.get_url:
        url: "{{ model_url }}"
        dest: "{{ model }}"
    - name: Start the server and get the first token
      ansible.builtin.shell: "{{ functions }}\nstart_server; first_token"
