"""The configuration file, one module per section."""

from streams.settings.accounting import AccountingSettings
from streams.settings.billing import BillingSettings
from streams.settings.gpus import GpuSettings
from streams.settings.http import HttpSettings
from streams.settings.kafka import KafkaSettings
from streams.settings.kubernetes import KubernetesSettings
from streams.settings.log import LogSettings
from streams.settings.notifications import NotificationSettings
from streams.settings.prometheus import PrometheusSettings
from streams.settings.scheduling import SchedulingSettings
from streams.settings.section import Section
from streams.settings.training import TrainingSettings
from streams.settings.warehouse import WarehouseSettings


class Settings(Section, frozen=True):
    accounting: AccountingSettings = AccountingSettings()
    billing: BillingSettings = BillingSettings()
    gpus: GpuSettings = GpuSettings()
    http: HttpSettings = HttpSettings()
    kafka: KafkaSettings = KafkaSettings()
    kubernetes: KubernetesSettings = KubernetesSettings()
    log: LogSettings = LogSettings()
    notifications: NotificationSettings = NotificationSettings()
    prometheus: PrometheusSettings = PrometheusSettings()
    scheduling: SchedulingSettings = SchedulingSettings()
    training: TrainingSettings = TrainingSettings()
    warehouse: WarehouseSettings = WarehouseSettings()
