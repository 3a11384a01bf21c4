//! Copies between the host and the device with memory of its own.

use fxla_ir::Type;
use fxla_pjrt::{Error, Handle, OwnMemory};

use super::Failure;
use crate::host::messages::Place;
use crate::host::profile::{self, Activity};

/// Makes the copies of one variable. They go in the profile, and a failure names the variable.
pub(crate) struct Transfer<'a> {
    pub device: &'static dyn OwnMemory,
    pub place: Place<'a>,
    pub name: &'a str,
}

impl Transfer<'_> {
    pub fn failure(&self, error: Error) -> Failure {
        Failure::before_storing(format_args!("the device failed on {}: {error}", self.name))
    }

    fn no_room(&self, bytes: usize, error: Error) -> Failure {
        Failure::before_storing(format_args!("the device cannot hold {} ({bytes} bytes): {error}", self.name))
    }

    pub fn upload(&self, unit: Type, bytes: &[u8]) -> Result<Handle, Failure> {
        let activity = Activity::CopyIn { name: self.name, bytes: bytes.len() };
        profile::time(self.place, activity, || self.device.upload(unit, bytes))
            .map_err(|error| self.no_room(bytes.len(), error))
    }

    pub fn allocate(&self, unit: Type, bytes: usize) -> Result<Handle, Failure> {
        self.device.allocate(unit, bytes / unit.bytes()).map_err(|error| self.no_room(bytes, error))
    }

    pub fn read(&self, buffer: &Handle, offset: usize, into: &mut [u8]) -> Result<(), Failure> {
        let activity = Activity::CopyOut { name: self.name, bytes: into.len() };
        profile::time(self.place, activity, || self.device.read(buffer, offset, into)).map_err(|error| self.lost(error))
    }

    pub fn wait(&self, buffer: &Handle) -> Result<(), Failure> {
        self.device.wait(buffer).map_err(|error| self.lost(error))
    }

    fn lost(&self, error: Error) -> Failure {
        Failure::while_storing(format_args!("the device's copy of {} is lost: {error}", self.name))
    }
}
