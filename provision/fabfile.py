"""The set-up steps as Fabric tasks: fab -r provision -H ubuntu@ADDRESS --list"""

from llamalift.tasks import collection

# Add your own with namespace.add_task(my_task).
namespace = collection(__file__)
